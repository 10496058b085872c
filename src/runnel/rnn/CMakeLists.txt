runnel_layer(rnn)
