// What device code can use of <stdlib.h>, <stdio.h> and <string.h>.
#pragma once
#include <stdint.h>

// The C library of Linux brings these names with it.
typedef unsigned int uint;
typedef unsigned short ushort;
typedef unsigned long ulong;

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1

namespace std {
using ::abs; using ::free; using ::labs; using ::llabs; using ::malloc; using ::memcpy; using ::memset; using ::printf;
}
