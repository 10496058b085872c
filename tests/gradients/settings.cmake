target_sources(test_gradients PRIVATE gradients/table.cc)
