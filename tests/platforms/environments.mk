# Other Pythons and other systems, each in a folder of $(ENVS). They come from conda-forge, by micromamba.

ENVS ?= .envs
export ENVS
NEWEST := 3.15
EMULATED := 3.13
REQUIREMENTS = $(BIN)/python tests/platforms/requirements.py
CREATE = micromamba create --quiet --yes --channel conda-forge --prefix $(abspath $(@D))
FOREIGN = $(BIN)/python -m pip install --quiet --only-binary=:all: --python-version $(EMULATED) --upgrade
# $(call debian,program,packages)
debian = command -v $(1) >/dev/null || { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq -y --no-install-recommends $(2); }
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)

# What a new release of Python or of a library is most likely to break.
FRAGILE := tests/compat tests/scipy/test_adapt.py tests/scipy/test_mirror.py tests/stored \
	tests/frontend/test_transparency.py tests/frontend/test_drop_in.py tests/prepare/test_names.py \
	tests/prepare/test_checking.py tests/structures tests/operators/test_custom_rule.py
NATIVE_TABLE := -k "not (test_table and (jax or torch or autograd))"

# These two ask whether a release of something else breaks us, so their samples stay the same.
test-newest test-oldest: export ADINTERFACE_TURN := 0

.PHONY: test-newest test-oldest test-platforms emulators

test-newest: $(ENVS)/newest/.ready $(ENVS)/cc/.ready
	$(ENVS)/newest/bin/actionlint .github/workflows/test.yml
	$(MAKE) PYTHON=$(ENVS)/newest/bin/python VENV=$(ENVS)/newest-dev $(ENVS)/newest-dev/.dev
	CC=$(abspath $(ENVS))/newest/bin/clang $(ENVS)/newest-dev/bin/python tests/platforms/installation.py
	CC=$(abspath $(ENVS))/newest/bin/clang $(ENVS)/newest-dev/bin/python $(PYTEST) $(FRAGILE) \
		tests/native/test_kernels.py tests/frontend/test_functions.py tests/scipy/test_table.py $(NATIVE_TABLE)
	CC= PATH= $(ENVS)/cc/bin/python tests/platforms/installation.py

test-oldest: $(ENVS)/oldest/.ready
	$(ENVS)/oldest/bin/python tests/platforms/installation.py example threads
	CC= PATH= $(ENVS)/oldest/bin/python tests/platforms/installation.py example threads
	$(ENVS)/oldest/bin/python $(PYTEST) $(FRAGILE) tests/scipy/test_table.py $(NATIVE_TABLE)

test-platforms: $(VENV)/.cc $(ENVS)/windows/.ready $(ENVS)/wine/.ready $(ENVS)/arm/.ready | emulators
	$(BIN)/python -m pytest -n 2 -q -rP -m platforms tests/platforms

emulators:
	@$(call debian,wine,wine wine64)
	@$(call debian,x86_64-w64-mingw32-gcc,gcc-mingw-w64-x86-64)
	@$(call debian,qemu-aarch64,qemu-user)
	@$(call debian,aarch64-linux-gnu-gcc,gcc-aarch64-linux-gnu libc6-dev-arm64-cross)

$(VENV)/.cc: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[cc]"
	touch $@

$(ENVS)/newest/.ready:
	$(CREATE) python=$(NEWEST) pip clang actionlint
	touch $@

$(ENVS)/cc/.ready: pyproject.toml $(ENVS)/newest/.ready
	$(ENVS)/newest/bin/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[cc]"
	touch $@

$(ENVS)/oldest/.ready: pyproject.toml $(VENV)/.dev
	$(CREATE) python=3.11 pip
	$(REQUIREMENTS) --floors jax torch autograd cc > $(@D)/floors.txt
	$(@D)/bin/python -m pip install --quiet --no-compile -r $(@D)/floors.txt --editable ".[test]"
	touch $@

# Python's `platform` module does not work with Wine's WMI.
$(ENVS)/windows/.ready: pyproject.toml $(VENV)/.dev
	$(CREATE) --platform win-64 python=$(EMULATED)
	rm $(@D)/DLLs/_wmi.pyd
	$(FOREIGN) --platform win_amd64 --target $(@D)/Lib/site-packages $$($(REQUIREMENTS))
	touch $@

$(ENVS)/wine/.ready: | emulators
	mkdir -p $(@D)
	WINEPREFIX=$(abspath $(@D)) WINEDEBUG=-all WINEDLLOVERRIDES="mscoree=;mshtml=" wine winecfg -v win10
	touch $@

$(ENVS)/arm/.ready: pyproject.toml $(VENV)/.dev
	$(CREATE) --platform linux-aarch64 python=$(EMULATED)
	$(FOREIGN) --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
		--target $(@D)/lib/python$(EMULATED)/site-packages $$($(REQUIREMENTS))
	touch $@
