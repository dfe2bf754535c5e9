// The body of a CuPy elementwise kernel. It notes an index out of bounds, and an array that does not strictly ascend.
long long const own = index[i];
if (own < -extent || own >= extent) faults[0] = 1;
if (own < 0 || (i > 0 && own <= (long long)index[i - 1])) faults[place] = 1;
