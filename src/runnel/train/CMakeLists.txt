runnel_layer(train)
