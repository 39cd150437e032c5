add_library(kassay_device INTERFACE)
kassay_layer(kassay_device device)
