# `make` exports the gradient, builds the controller and runs it.

PYTHON ?= python
CFLAGS ?= -O2 -std=c99 -Wall -Wextra -pedantic

run: build/controller
	build/controller

build/controller: controller.c build/cost.c
	$(CC) $(CFLAGS) -Ibuild $^ -o $@ -lm

build/cost.c: model.py
	$(PYTHON) model.py

clean:
	rm -rf build

.PHONY: run clean
