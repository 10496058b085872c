target_sources(test_compute PRIVATE compute/product_testing.cc)
