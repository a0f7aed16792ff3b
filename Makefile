# A thin front for CMake.
#   make         build/onepass, build/libonepass.so and, where nvcc exists, the CUDA module
#   make install into PREFIX (default /usr/local), under DESTDIR if that is set
#   make deb     build/onepass_VERSION_ARCH.deb
#   make check   builds and runs the quick C tests in build-check/ (needs cmocka, but no Python, download or nvcc)
#   make test    installs what the tests need, builds them and runs them
# BUILD names another build folder, and CMAKE_FLAGS sets the options of CMakeLists.txt.
BUILD ?= build
JOBS ?= $(shell nproc)
PREFIX ?= /usr/local
VENV = .venv
# Compiling every package at install would take minutes, so the tests keep the bytecode of what they import. They do
# so even where the environment turns that off: each process would spend 15 s compiling PyTorch and Transformers.
KEEP_BYTECODE = PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX="$(abspath $(VENV))/bytecode"
MAKEFLAGS += --no-print-directory

.PHONY: all install deb build-tests check test test-tools clean

all:
	@cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
	@cmake --build $(BUILD) -j $(JOBS)

install: all
	@cmake --install $(BUILD) --prefix "$(PREFIX)"
	@if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig; fi

deb: all
	@tools/install_packages.sh deb
	@cd $(BUILD) && cpack

build-tests:
	@$(MAKE) all CMAKE_FLAGS="-DONEPASS_TESTS=ON $(CMAKE_FLAGS)"

# The check has a folder of its own, because CMake would remember ONEPASS_CUDA=OFF for the next plain `make`.
check:
	@$(MAKE) build-tests BUILD=$(BUILD)-check CMAKE_FLAGS="-DONEPASS_CUDA=OFF $(CMAKE_FLAGS)"
	ctest --test-dir $(BUILD)-check -j $(JOBS) --output-on-failure

test: test-tools
	@$(MAKE) build-tests
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
	ONEPASS_BINARY=$(BUILD)/onepass OMP_NUM_THREADS=1 $(KEEP_BYTECODE) \
		$(VENV)/bin/pytest -q -n $(JOBS) --maxprocesses 4 --dist loadfile $(PYTEST_FLAGS)

test-tools:
	@tools/install_packages.sh build test
	@cmp -s tests/requirements.txt $(VENV)/requirements.txt || { \
		{ test -x $(VENV)/bin/pip || python3 -m venv $(VENV); } && \
		$(VENV)/bin/pip install -q --no-compile -r tests/requirements.txt && cp tests/requirements.txt $(VENV)/; }
	@cmp -s tests/requirements-alone.txt $(VENV)/requirements-alone.txt || { \
		$(VENV)/bin/pip install -q --no-compile --no-deps --ignore-requires-python -r tests/requirements-alone.txt && \
		cp tests/requirements-alone.txt $(VENV)/; }

clean:
	rm -rf $(BUILD) $(BUILD)-check
