target_sources(test_rnn PRIVATE rnn/rnn_testing.cc)
