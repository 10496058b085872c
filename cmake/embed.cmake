# cmake -Dinput=FILE -Doutput=FILE -P embed.cmake: writes the bytes of a file as a C++ string literal.
file(READ ${input} bytes HEX)
string(REGEX REPLACE ".." "\\\\x\\0" escaped "${bytes}")
file(WRITE ${output} "\"${escaped}\"\n")
