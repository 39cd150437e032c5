// Prints the devices that the modules in the given folder offer.
#include <iostream>

#include "kassay/device/discovery.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  kassay::device::set_module_directory(argv[1]);
  for (const auto& device : kassay::device::list_devices()) std::cout << device.name << '\n';
}
