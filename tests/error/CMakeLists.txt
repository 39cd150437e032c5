find_package(Eigen3 REQUIRED NO_MODULE)

kassay_test(error kassay_reference Eigen3::Eigen)
# The scan's matrices pass between the tests and the library, so both must lay them out alike.
kassay_numeric(test_error)
target_compile_definitions(test_error PRIVATE EIGEN_DONT_PARALLELIZE EIGEN_MAX_ALIGN_BYTES=64)
