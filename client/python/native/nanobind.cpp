// nanobind's own runtime, which it ships as source.
#include <nb_combined.cpp>
