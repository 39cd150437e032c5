// Reads files in a child process, because some damaged ones crash the HDF5 library or send it into a loop.
#pragma once

#include <functional>
#include <string>

#include "kassay/harness/process/channel.h"

namespace kassay {

// The child's side. Messages of its own have lower-case kinds.
class ParentLink {
 public:
  explicit ParentLink(const Channel& channel) : channel_(channel) {}

  // Names the files that are read from now on, for the message if the child dies.
  void turn_to(const std::string& files) const;
  void send(char kind, const std::string& body) const { channel_.send(kind, body); }

 private:
  const Channel& channel_;
};

// Calls `read` in the child, and `take` here with each message that it sends. Throws Interrupted, and
// InputError if `read` throws, crashes or hangs. The calling process must not have used OpenMP.
void read_in_child(const std::function<void(const ParentLink&)>& read,
                   const std::function<void(const Channel::Message&)>& take = {});

}  // namespace kassay
