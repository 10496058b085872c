target_sources(test_compute PRIVATE compute/map_testing.cc compute/product_testing.cc)
