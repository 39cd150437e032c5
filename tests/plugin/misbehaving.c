/* An f32 silu that goes wrong on rows of three elements, in the way that the variable MISBEHAVIOUR names. */
#include <kassay/device/plugin.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int asked(const char* name) {
  const char* chosen = getenv("MISBEHAVIOUR");
  return chosen != NULL && strcmp(chosen, name) == 0;
}

/* It leaves the worker's session and loses its parent. Its id goes to the kernel's output. */
static void start_daemon(void) {
  const pid_t child = fork();
  if (child != 0) {
    waitpid(child, NULL, 0);
    return;
  }
  setsid();
  const pid_t daemon = fork();
  if (daemon != 0) _exit(dprintf(STDOUT_FILENO, "daemon %d\n", daemon) < 0);
  close(STDOUT_FILENO);
  close(STDERR_FILENO);
  _exit((int)sleep(30));
}

static kassay_status run(const kassay_call* call) {
  const kassay_tensor* x = kassay_find_tensor(call, "x");
  const float* from = x->data;
  float* to = kassay_find_tensor(call, "y")->data;
  const int64_t count = x->shape[0] * x->shape[1];
  for (int64_t i = 0; i < count; ++i) to[i] = from[i] / (1 + expf(-from[i]));
  if (x->shape[1] != 3) return KASSAY_OK;
  if (asked("crash")) raise(SIGSEGV);
  if (asked("orphan") && fork() != 0) raise(SIGSEGV);
  if (asked("orphan")) {
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    _exit((int)sleep(4));
  }
  if (asked("daemon")) start_daemon();
  if (asked("print")) puts("hello");
  if (asked("exit")) _exit(0);
  if (asked("hang")) pause();
  if (asked("overrun")) to[count] = 1;
  if (asked("fail")) return kassay_refuse(call, KASSAY_FAILED, "no luck");
  if (asked("decline")) return kassay_refuse(call, KASSAY_DECLINED, "three is odd");
  if (asked("one")) return 1;
  if (asked("minus one")) return -1;
  return KASSAY_OK;
}

static kassay_status plan(const kassay_call* call, kassay_plan* needs) {
  const int length = (int)kassay_find_tensor(call, "x")->shape[1];
  if (asked("workspace") && length == 3) needs->workspace_bytes = length - 4;
  return asked("decline all") ? kassay_refuse(call, KASSAY_DECLINED, "not today") : KASSAY_OK;
}

const kassay_plugin* kassay_get_plugin(void) {
  static kassay_kernel kernel = {.op = "silu", .run = run, .plan = plan};
  static kassay_plugin plugin = {KASSAY_ABI_VERSION, KASSAY_PLATFORM_HOST, "misbehaving", &kernel, 1};
  if (asked("slow load")) pause();
  if (asked("abi")) plugin.abi_version = KASSAY_ABI_VERSION + 1;
  if (asked("op")) kernel.op = "sillu";
  return &plugin;
}
