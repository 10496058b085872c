runnel_layer(tensor)
