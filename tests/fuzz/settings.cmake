target_sources(${program} PRIVATE fuzz/seeds.cc fuzz/targets.cc)
