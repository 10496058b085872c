find_package(nlohmann_json REQUIRED)
runnel_layer(summary)
target_link_libraries(runnel_summary PRIVATE nlohmann_json::nlohmann_json)
