runnel_layer(nn)
