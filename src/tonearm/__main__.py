from tonearm._cli import main

main()
