runnel_layer(base)
