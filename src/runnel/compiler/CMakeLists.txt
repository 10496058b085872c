runnel_layer(compiler)
