/* The one header between kassay and a kernel. Plain C with no dependencies.
 *
 * A plugin is a shared library that exports kassay_get_plugin(). For each case kassay calls a kernel's
 * `plan` once, then its `run` several times. Structs only ever grow at the end. */
#ifndef KASSAY_PLUGIN_H
#define KASSAY_PLUGIN_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*,performance-enum-size): this is C. */

#define KASSAY_ABI_VERSION 1
#define KASSAY_MAX_DIMS 6
#define KASSAY_MAX_RANKS 8

typedef enum kassay_dtype {
  KASSAY_F32 = 0,
  KASSAY_F16 = 1,
  KASSAY_BF16 = 2,
  KASSAY_E4M3FN = 3,
  KASSAY_E4M3FNUZ = 4,
  KASSAY_E5M2 = 5,
  KASSAY_E5M2FNUZ = 6,
  KASSAY_I8 = 7,
  KASSAY_I32 = 8,
  KASSAY_F64 = 9,
  /* Two to a byte, the even element low. Shapes and strides still count elements: the last stride is 1, and
   * the last extent and the other strides are even. */
  KASSAY_E2M1 = 10,
  KASSAY_E8M0 = 11, /* 2^(byte - 127); 255 is NaN. */
  KASSAY_I64 = 12
} kassay_dtype;

typedef enum kassay_status {
  KASSAY_OK = 0,
  KASSAY_DECLINED = 1, /* The case is skipped if call->message says why, and fails if not. */
  KASSAY_FAILED = 2    /* The case fails; say why in call->message. */
} kassay_status;

/* Where a plugin's kernels expect their tensors. */
typedef enum kassay_platform {
  KASSAY_PLATFORM_HOST = 0,
  KASSAY_PLATFORM_CUDA = 1,
  KASSAY_PLATFORM_HIP = 2,
  KASSAY_PLATFORM_EMU_GFX942 = 3,
  KASSAY_PLATFORM_EMU_SM_90 = 4
} kassay_platform;

typedef enum kassay_kernel_flag {
  KASSAY_NONDETERMINISTIC = 1, /* Two runs may give different bits; each is judged alone. */
  KASSAY_MAY_ALIAS = 2,        /* Also right when an output is its input: gets the inplace=1 cases. */
  KASSAY_CAPTURABLE = 4,       /* `run` only enqueues work on the stream: gets the graph=1 cases. */
  KASSAY_INNER_STRIDES = 8,    /* Takes a stride on the last axis too: gets the inner_stride= cases. */
  /* Forms of an op's tensors. Each flag brings the cases of that form, where the op has it. */
  KASSAY_F32_INPUT = 16,  /* f32 in, and 16 bits out */
  KASSAY_NO_WEIGHT = 32,  /* a norm with no weight */
  KASSAY_GATE_AND_UP = 64 /* the tensors gate and up in place of x */
} kassay_kernel_flag;

typedef struct kassay_tensor {
  const char* name;
  void* data; /* Aligned to the element, and to no more than that. Null during `plan`. */
  kassay_dtype dtype;
  int32_t ndim;
  int64_t shape[KASSAY_MAX_DIMS];
  int64_t strides[KASSAY_MAX_DIMS]; /* In elements. */
} kassay_tensor;

typedef struct kassay_parameter {
  const char* name;
  double number;    /* NaN if the value is a word. */
  const char* text; /* Always set. */
} kassay_parameter;

typedef struct kassay_call {
  const char* op;
  const kassay_tensor* tensors; /* Inputs, then outputs. An optional tensor may be absent. */
  int32_t input_count;
  int32_t output_count;
  const kassay_parameter* parameters; /* Every parameter of the op, defaults included. */
  int32_t parameter_count;

  void* stream;    /* cudaStream_t, hipStream_t or the emulator's; null on the host. */
  void* workspace; /* plan->workspace_bytes of device memory, poisoned before each run. */
  int32_t* fault;  /* Device word. Store non-zero to fail the case, as when a wait times out. */

  /* A collective's `run` is called once per rank, each on its own thread and stream, with that rank's
   * slice of the tensors: they have no rank axis. Other ops have rank 0 and world 1. */
  int32_t rank;
  int32_t world;
  /* Each rank's plan->peer_bytes, which every rank can reach. Zeroed once per case, not between runs.
   * Null where ranks are separate processes. */
  void* peers[KASSAY_MAX_RANKS];

  char* message; /* The reason for KASSAY_DECLINED or KASSAY_FAILED. */
  size_t message_capacity;

  /* Null unless ranks are separate processes. Then `plan` runs on every rank too, and can swap an NCCL id or
   * IPC handles: each rank gives `bytes` of host memory and gets `world` times that, in rank order. */
  kassay_status (*all_gather)(const struct kassay_call* call, const void* own, size_t bytes, void* all);
  void* processes; /* kassay's own. */
} kassay_call;

typedef struct kassay_plan {
  size_t workspace_bytes;
  size_t peer_bytes;
} kassay_plan;

typedef struct kassay_kernel {
  const char* op;
  kassay_status (*run)(const kassay_call* call);
  kassay_status (*plan)(const kassay_call* call, kassay_plan* plan); /* May be null. */
  const char* convention; /* Held to this one. Null: any accepted convention will do. */
  const char* inplace;    /* Outputs that always are inputs, as "y=x,residual_out=residual". May be null. */
  uint32_t flags;         /* kassay_kernel_flag bits. */
} kassay_kernel;

typedef struct kassay_plugin {
  uint32_t abi_version; /* KASSAY_ABI_VERSION */
  kassay_platform platform;
  const char* name;
  const kassay_kernel* kernels; /* At most one for an op. */
  int32_t kernel_count;
} kassay_plugin;

/* A plugin defines this function. */
__attribute__((visibility("default"))) const kassay_plugin* kassay_get_plugin(void);

/* Null if the call has no such tensor. */
static inline const kassay_tensor* kassay_find_tensor(const kassay_call* call, const char* name) {
  for (int32_t i = 0; i < call->input_count + call->output_count; ++i) {
    if (strcmp(call->tensors[i].name, name) == 0) return &call->tensors[i];
  }
  return NULL;
}

/* Null if the op has no such parameter. */
static inline const kassay_parameter* kassay_find_parameter(const kassay_call* call, const char* name) {
  for (int32_t i = 0; i < call->parameter_count; ++i) {
    if (strcmp(call->parameters[i].name, name) == 0) return &call->parameters[i];
  }
  return NULL;
}

/* For `return kassay_refuse(call, KASSAY_DECLINED, "n must be even");` */
static inline kassay_status kassay_refuse(const kassay_call* call, kassay_status status, const char* reason) {
  size_t length = strlen(reason);
  if (length >= call->message_capacity) length = call->message_capacity - 1;
  memcpy(call->message, reason, length);
  call->message[length] = '\0';
  return status;
}

/* NOLINTEND(modernize-*,performance-enum-size) */

#ifdef __cplusplus
}
#endif

#endif
