/* Tests a bf16 SiLU against one case of a golden file, with no kassay code.
 *
 *   verify golden --case silu/bf16/m=16,n=4096/every --out golden.h5
 *   h5cc consumer.c -o consumer && ./consumer golden.h5 silu/bf16/m=16,n=4096/every
 */
#include <hdf5.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static float from_bf16(uint16_t code) {
  const uint32_t bits = (uint32_t)code << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint16_t to_bf16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return isnan(value) ? 0x7FC0 : (uint16_t)((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

/* Put your kernel here. */
static uint16_t silu(uint16_t code) {
  const float x = from_bf16(code);
  return to_bf16(x / (1 + expf(-x)));
}

static int is_legal(float y, float lo, float hi) {
  if (lo == -INFINITY && hi == INFINITY) return 1;
  return isnan(lo) ? isnan(y) : lo <= y && y <= hi;
}

/* Every dataset of this case has as many elements. HDF5 prints the cause of a failure. */
static void* load(hid_t group, const char* name, hid_t type, size_t* count) {
  const hid_t dataset = H5Dopen2(group, name, H5P_DEFAULT);
  if (dataset < 0) exit(2);
  const hid_t space = H5Dget_space(dataset);
  *count = (size_t)H5Sget_simple_extent_npoints(space);
  void* data = calloc(*count + 1, H5Tget_size(type));
  if (data == NULL || H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data) < 0) exit(2);
  H5Sclose(space);
  H5Dclose(dataset);
  return data;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("usage: consumer GOLDEN.h5 CASE\n", stderr);
    return 2;
  }
  const hid_t file = H5Fopen(argv[1], H5F_ACC_RDONLY, H5P_DEFAULT);
  const hid_t group = H5Gopen2(file, argv[2], H5P_DEFAULT);
  size_t count, wrong = 0;
  uint16_t* x = load(group, "inputs/x", H5T_NATIVE_UINT16, &count);
  float* lo = load(group, "expected/y/lo", H5T_NATIVE_FLOAT, &count);
  float* hi = load(group, "expected/y/hi", H5T_NATIVE_FLOAT, &count);
  for (size_t i = 0; i < count; ++i) {
    const float y = from_bf16(silu(x[i]));
    if (!is_legal(y, lo[i], hi[i]) && wrong++ == 0)
      printf("y[%zu] = %g is outside [%g, %g]\n", i, y, lo[i], hi[i]);
  }
  printf("%zu of %zu elements are wrong\n", wrong, count);
  free(x);
  free(lo);
  free(hi);
  H5Gclose(group);
  H5Fclose(file);
  return wrong != 0;
}
