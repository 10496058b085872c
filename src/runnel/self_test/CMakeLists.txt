# For `runnel self-test` and for the tests. It is no part of librunnel.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(runnel_self_test STATIC ${sources})
target_link_libraries(runnel_self_test PUBLIC runnel runnel_internal)
# It only describes work.
target_compile_options(runnel_self_test PRIVATE $<$<CONFIG:Release>:-Og>)
