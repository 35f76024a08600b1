# SPDX-License-Identifier: GPL-2.0
# `modules` and `install` use the tools on PATH. The lab's targets enter it and start again there.

KDIR ?= /lib/modules/$(shell uname -r)/build
PREFIX ?= /usr/local
MAKEFLAGS += --no-print-directory
LAB_TARGETS := all demo test test-all bench lint shell deb doc rust-analyzer

define HELP
make                build the lab, the model of the card and the module
make demo           run traffic between two guests, and show the counters
make test           run the linters, and the quick tests under both drivers
make test-all       the same with the long suites, and on the debug kernel too
make test-package   install the package beside Debian's kernel, and run the demo on that
make bench          measure both drivers, and rewrite the figures in docs/performance.md
make lint           run the linters
make shell          open a shell in a guest that has the card
make deb            build the DKMS package in build/deb
make doc            document the driver's code in build/doc
make rust-analyzer  write rust-project.json for an editor
make clean          remove what was built in this folder; the lab stays

Without the lab, for the kernel in KDIR, which is the running one by default:
make modules        build ionic_rdma_rs.ko
make install        build and install it; DESTDIR and PREFIX work as usual
make uninstall      undo that

DRIVER=c            use the kernel's ionic_rdma alone; DRIVER=rust uses ours alone
PYTEST='-k cq'      run only guest tests, with these arguments for pytest
KERNEL=debug        use only the kernel with KASAN and lockdep; KERNEL=plain only the other
LINUX=7.3           build the guests' kernel from this version
SCALE=0.1           cut the cycles of the long fault tests, and the soak, to this share
KVM=0               emulate the guests' processors even where KVM works
LAB_CACHE=DIR       keep the lab in DIR instead of ~/.cache/ionic_rdma_rs
endef

.PHONY: $(LAB_TARGETS) test-package help modules install install-extras uninstall clean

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

deb:
	@scripts/build-deb

doc:
	@kernel=$$(scripts/build-kernel) && $(MAKE) -s -C "$$kernel" M=/src IONIC_RDMA_DOC=/src/build/doc modules
	@echo build/doc/ionic_rdma_rs/index.html

rust-analyzer: all
	@scripts/rust-project
endif

test-package: deb
	@tests/packaging/stock-kernel

help:
	@: $(info $(HELP))

modules:
	@kernel=$$(packaging/prepare-kernel $(KDIR) $(CURDIR)/build) && $(MAKE) -C "$$kernel" M=$(CURDIR) modules

RELEASE = $(file <$(KDIR)/include/config/kernel.release)
INSTALLED = $(DESTDIR)/lib/modules/$(RELEASE)/updates/ionic_rdma_rs.ko
EXTRAS = $(PREFIX)/share/ionic-rdma-rs
TAKE_OVER = $(DESTDIR)/etc/modprobe.d/ionic-rdma-rs.conf
DEPMOD = depmod --basedir $(or $(DESTDIR),/) $(RELEASE)

install: modules install-extras
	install -D -m 644 ionic_rdma_rs.ko $(INSTALLED)
	$(DEPMOD)

install-extras:
	install -D -t $(DESTDIR)$(EXTRAS) packaging/card-report
	install -m 644 -t $(DESTDIR)$(EXTRAS) packaging/take-over.conf packaging/*.rules

uninstall:
	$(if $(RELEASE),,$(error $(KDIR) has no configured kernel. Set KDIR as for the install))
	[ "$$(readlink $(TAKE_OVER))" != $(EXTRAS)/take-over.conf ] || rm $(TAKE_OVER)
	rm -rf $(INSTALLED) $(DESTDIR)$(EXTRAS)
	$(DEPMOD)

clean:
	rm -rf build tests/*/target bindings/generated.rs rust-project.json
	find . -name .git -prune -o \( -name '*.ko' -o -name '*.o' -o -name '.*.cmd' -o -name '.*.d' \
		-o -name '*.mod' -o -name '*.mod.c' -o -name '*.rmeta' -o -name Module.symvers \
		-o -name modules.order -o -name __pycache__ \) -prune -exec rm -r {} +
