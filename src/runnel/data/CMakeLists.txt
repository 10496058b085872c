runnel_layer(data)
target_include_directories(runnel_data SYSTEM PRIVATE ${ICU_INCLUDE_DIR})  # For its macros alone.
