runnel_layer(distributed)
