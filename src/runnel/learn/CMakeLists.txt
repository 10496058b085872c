runnel_layer(learn)
