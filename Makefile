# SPDX-License-Identifier: GPL-2.0
# `modules` uses the tools on PATH. The other targets enter the lab and start again there.

KDIR ?= /lib/modules/$(shell uname -r)/build
MAKEFLAGS += --no-print-directory
LAB_TARGETS := all demo test test-all bench lint shell

define HELP
make            build the lab, the model of the card and the module
make demo       run traffic between two guests, and show the counters
make test       run the linters, and the quick tests under both drivers
make test-all   the same with the long suites, and on the debug kernel too
make bench      measure both drivers, and rewrite the figures in docs/performance.md
make lint       run the linters
make shell      open a shell in a guest that has the card
make modules    build ionic_rdma_rs.ko for the kernel build in KDIR, without the lab
make clean      remove what was built in this folder; the lab stays

DRIVER=c        use the kernel's ionic_rdma alone; DRIVER=rust uses ours alone
PYTEST='-k cq'  run only guest tests, with these arguments for pytest
KERNEL=debug    use only the kernel with KASAN and lockdep; KERNEL=plain only the other
SCALE=0.1       cut the cycles of the long fault tests, and the soak, to this share
KVM=0           emulate the guests' processors even where KVM works
LAB_CACHE=DIR   keep the lab in DIR instead of ~/.cache/ionic_rdma_rs
endef

.PHONY: $(LAB_TARGETS) help modules clean

ifndef IN_LAB
$(LAB_TARGETS):
	@scripts/lab make $@
else
all:
	@scripts/build

demo: all
	@scripts/boot --driver $(or $(DRIVER),rust) --peer ionic --time-limit 300 'python3 -m demo'

bench: all
	@tests/bench/run

shell: all
	@scripts/boot --driver $(or $(DRIVER),rust)

test test-all lint:
	@scripts/check $@
endif

help:
	@: $(info $(HELP))

modules:
	$(MAKE) -C $(KDIR) M=$(CURDIR) modules

clean:
	rm -rf build tests/*/target bindings/generated.rs
	find . -name .git -prune -o \( -name '*.ko' -o -name '*.o' -o -name '.*.cmd' -o -name '.*.d' \
		-o -name '*.mod' -o -name '*.mod.c' -o -name '*.rmeta' -o -name Module.symvers \
		-o -name modules.order -o -name __pycache__ \) -prune -exec rm -r {} +
