import sys

from bench.zoo import MODELS, path_of

for name in sys.argv[1:] or MODELS:
    print(name, path_of(name), flush=True)
