foreach(part example_calls isolation odd_call odd_values random_program trial)
  target_sources(${program} PRIVATE reliability/${part}.cc)
endforeach()
