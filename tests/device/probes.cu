// Kernels that each use one part of the portability header, for any device.
#include "probe_kernel.h"

namespace kassay::kernels {
namespace {

constexpr int kThreads = 256;

// Threads alternate between the packed and the single conversion.
template <class T>
__global__ void encode(const float* values, T* codes, std::int64_t count) {
  const std::int64_t at = (std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * 8;
  const Pack<float, 8> pack = load_pack<8>(values + at, count - at);
  Pack<T, 8> result = from_float<T>(pack);
  if (threadIdx.x % 2 == 1) {
#pragma unroll
    for (int i = 0; i < 8; ++i) result.x[i] = from_float<T>(pack.x[i]);
  }
  store_pack(codes + at, result, count - at);
}

template <class T>
__global__ void decode(const T* codes, float* values) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  values[at] = to_float(codes[at]);
}

kassay_status run_convert(const kassay_call* call) {
  const auto dtype = static_cast<kassay_dtype>(integer(call, "dtype"));
  return dispatch<F16, Bf16, E4m3fn, E4m3fnuz, E5m2, E5m2fnuz, std::int8_t>(call, dtype, [&]<class T>(T) {
    const std::int64_t count = call->tensors[0].shape[0];
    if (integer(call, "decode") != 0) {
      return launch(call, decode<T>, count / kThreads, kThreads, 0, buffer<T>(call, 0),
                    buffer<float>(call, 1));
    }
    return launch(call, encode<T>, ceil_div(count, 8 * kThreads), kThreads, 0, buffer<float>(call, 0),
                  buffer<T>(call, 1), count);
  });
}

// Each of four waves adds a·b to its own tile of c, with one of the four pairs of operand layouts.
template <class T>
__global__ void multiply(const float* a, const float* b, float* c) {
  constexpr int kStride = 24;
  __shared__ __align__(16) T tiles[4][kTile * kStride];
  for (int i = threadIdx.x; i < kTile * kTile; i += blockDim.x) {
    const int plain = i / kTile * kStride + i % kTile;
    const int transposed = i % kTile * kStride + i / kTile;
    tiles[0][plain] = tiles[1][transposed] = from_float<T>(a[i]);
    tiles[2][plain] = tiles[3][transposed] = from_float<T>(b[i]);
  }
  __syncthreads();
  float* mine = c + wave_id() * kTile * kTile;
  Accumulator sum;
#pragma unroll
  for (int i = 0; i < kFragmentSize; ++i) sum.x[i] = mine[sum.row(i) * kTile + sum.column(i)];
  mma(sum, wave_id() % 2 == 0 ? load_a(tiles[0], kStride) : load_a_transposed(tiles[1], kStride),
      wave_id() / 2 == 0 ? load_b(tiles[2], kStride) : load_b_transposed(tiles[3], kStride));

  // And once more from fragments filled by their coordinates.
  FragmentA<T> left;
  FragmentB<T> right;
#pragma unroll
  for (int i = 0; i < kFragmentSize; ++i) {
    left.x[i] = from_float<T>(a[left.row(i) * kTile + left.column(i)]);
    right.x[i] = from_float<T>(b[right.row(i) * kTile + right.column(i)]);
  }
  mma(sum, left, right);
#pragma unroll
  for (int i = 0; i < kFragmentSize; ++i) mine[sum.row(i) * kTile + sum.column(i)] = sum.x[i];
}

kassay_status run_multiply(const kassay_call* call) {
  return dispatch<F16, Bf16>(call, static_cast<kassay_dtype>(integer(call, "dtype")), [&]<class T>(T) {
    return launch(call, multiply<T>, 1, 4 * kWaveSize, 0, buffer<float>(call, 0), buffer<float>(call, 1),
                  buffer<float>(call, 2));
  });
}

__global__ void exchange(const float* in, float* out) {
  const float x = in[threadIdx.x];
  float* mine = out + threadIdx.x * 9;
  mine[0] = shuffle(x, 5 * lane_id() + 3);
  mine[1] = shuffle_xor(x, kWaveSize / 2 + 1);
  mine[2] = shuffle_up(x, 3);
  mine[3] = shuffle_down(x, 3);
  mine[4] = wave_sum(x);
  mine[5] = wave_sum(x, 8);
  mine[6] = block_sum(x);
  mine[7] = block_sum(2 * x);
  mine[8] = block_max(x);
}

kassay_status run_exchange(const kassay_call* call) {
  return launch(call, exchange, 1, kThreads, 0, buffer<float>(call, 0), buffer<float>(call, 1));
}

// Reverses the 16-byte pieces of `in` through dynamic shared memory; the first piece becomes zeros.
__global__ void reverse(const float* in, float* out, int pieces) {
  float* staged = dynamic_shared<float>();
  for (int i = threadIdx.x; i < pieces; i += blockDim.x) copy_async(staged + 4 * i, in + 4 * i, i > 0);
  commit_copies();
  wait_copies();
  __syncthreads();
  for (int i = threadIdx.x; i < pieces; i += blockDim.x) {
    store_pack(out + 4 * i, load_pack<4>(staged + 4 * (pieces - 1 - i)));
  }
}

kassay_status run_reverse(const kassay_call* call) {
  const std::int64_t count = call->tensors[0].shape[0];
  return launch(call, reverse, 1, kThreads, count * sizeof(float), buffer<float>(call, 0),
                buffer<float>(call, 1), static_cast<int>(count / 4));
}

__global__ void count_threads(unsigned* counts) {
  atomicAdd(counts + (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x,
            1 + (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x);
}

kassay_status run_count(const kassay_call* call) {
  return launch(call, count_threads, {integer(call, "gx"), integer(call, "gy"), 2},
                {integer(call, "bx"), 2, 2}, integer(call, "shared"), buffer<unsigned>(call, 0));
}

// Each block publishes a number, waits for the same block of every rank, and adds up theirs.
__global__ void meet(std::uint32_t* flags, unsigned* numbers, unsigned* sums, int rank, int world,
                     std::uint64_t limit) {
  const int row = blockIdx.x * world;
  if (threadIdx.x == 0) {
    numbers[row + rank] = (rank + 1) * (blockIdx.x + 1);
    store_release(flags + row + rank, 1);
  }
  const int peer = threadIdx.x;
  if (peer >= world) return;
  const std::uint64_t start = clock_nanoseconds();
  while (load_acquire(flags + row + peer) == 0) {
    if (clock_nanoseconds() - start > limit) return;
    spin_pause();
  }
  atomicAdd(sums + row + rank, numbers[row + peer]);
}

kassay_status run_meet(const kassay_call* call) {
  const auto world = static_cast<int>(integer(call, "world"));
  return launch(call, meet, call->tensors[0].shape[0] / world, kWaveSize, 0, buffer<std::uint32_t>(call, 0),
                buffer<unsigned>(call, 1), buffer<unsigned>(call, 2), static_cast<int>(integer(call, "rank")),
                world, integer(call, "limit_ms") * 1'000'000);
}

const Registration kConvert({.op = "convert", .run = run_convert});
const Registration kMultiply({.op = "multiply", .run = run_multiply});
const Registration kExchange({.op = "exchange", .run = run_exchange});
const Registration kReverse({.op = "reverse", .run = run_reverse});
const Registration kCount({.op = "count", .run = run_count});
const Registration kMeet({.op = "meet", .run = run_meet});

}  // namespace
}  // namespace kassay::kernels
