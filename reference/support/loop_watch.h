// Lets a program act while parallel_for and parallel_while run: to hear Ctrl-C, or to show that it is alive.
#pragma once

namespace kassay {

// From now on the thread that started a loop calls `watcher` between bodies. What it throws ends the loop.
void watch_loops(void (*watcher)());
// For a body that may take seconds. Lets the watcher act, and throws if the loop has ended by an exception.
void check_in();
// Whether the calling thread is inside such a loop.
bool is_in_loop();

}  // namespace kassay
