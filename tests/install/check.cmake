# Installs the build in `build_dir`, moves it, and then builds and runs a project that uses it.

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(work ${build_dir}/install_test)
file(REMOVE_RECURSE ${work})
run(${CMAKE_COMMAND} --install ${build_dir} --prefix ${work}/first)
file(RENAME ${work}/first ${work}/prefix)
run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/consumer -B ${work}/build -G ${generator}
    -DCMAKE_PREFIX_PATH=${work}/prefix)
run(${CMAKE_COMMAND} --build ${work}/build)
run(${work}/build/from_cpp)
run(${work}/build/from_c)
run(${work}/prefix/bin/runnel --version)
file(REMOVE_RECURSE ${work})
