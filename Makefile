# SPDX-License-Identifier: GPL-2.0
# `modules`, `tool`, `binary-deb` and `install` use the tools on PATH.
# The lab's targets enter it and start again there.

KDIR ?= /lib/modules/$(shell uname -r)/build
PREFIX ?= /usr/local
PREPARED ?= $(CURDIR)/build
MAKEFLAGS += --no-print-directory
CARGO_BUILD := cargo build --quiet --release --locked --manifest-path tools/Cargo.toml
LAB_TARGETS := all demo demo-hang demo-slow test test-all bench lint shell deb static-tool doc rust-analyzer

define HELP
make                build the lab, the model of the card, the module and the tool
make demo           run traffic between two guests, and show the counters
make demo-hang      hang a job on four hosts, and name the rank that the others wait for
make demo-slow      slow one rank of such a job, name it, and draw build/slow-job.svg
make test           run the linters, and the quick tests under both drivers
make test-all       the same with the long suites, the debug kernel and the newest Linux, in parts
make test-package   install the packages beside Debian's kernel, and run the demo on each
make bench          measure both drivers, and rewrite the figures in docs/performance.md
make lint           run the linters
make shell          open a shell in a guest that has the card
make deb            build the DKMS package and the tool's in build/deb
make static-tool    build the tool as one file that needs no library, in build/static
make doc            document the driver's code in build/doc
make rust-analyzer  write rust-project.json for an editor
make clean          remove what was built in this folder; the lab stays

Without the lab, for the kernel in KDIR, which is the running one by default:
make modules        build ionic_rdma_rs.ko
make tool           build ionic-rdma-jobs with cargo
make binary-deb     build both, and packages that need no compiler, in build/binary-deb
make install        build and install both; DESTDIR and PREFIX work as usual
make uninstall      undo that
PREPARED=DIR        keep the source that Debian's header packages need in DIR instead of build
PREBUILT_TOOL=FILE  install or package this ionic-rdma-jobs instead of building one
SIGN_KEY=FILE       have binary-deb sign the module with this key, whose certificate is SIGN_CERT

DRIVER=c            use the kernel's ionic_rdma alone; DRIVER=rust uses ours alone
PYTEST='-k cq'      run only guest tests, with these arguments for pytest
PARTS='host blame'  run only these parts of test-all, which otherwise runs those yet to pass
GUESTS=1            have make test run one guest at a time, instead of two
KERNEL=debug        use only the kernel with KASAN and lockdep; KERNEL=plain only the other
LINUX=7.0           build the guests' kernel from this version's source, instead of using Debian's
SCALE=10            multiply the cycles of the long fault tests, and the soak, by this
KVM=0               emulate the guests' processors even where KVM works
LAB_CACHE=DIR       keep the lab in DIR instead of ~/.cache/ionic_rdma_rs
endef

.PHONY: $(LAB_TARGETS) test-package help modules tool binary-deb install install-extras install-tool uninstall clean

ifndef IN_LAB
$(LAB_TARGETS):
	@scripts/lab make $@
else
all:
	@scripts/build

demo: all
	@scripts/boot --driver $(or $(DRIVER),rust) --peer ionic --time-limit 300 'python3 -m demo'

demo-hang demo-slow: all
	@scripts/boot --peer switch --memory 1536 --time-limit 300 'python3 -m blame.demo $(@:demo-%=%)'

bench: all
	@tests/bench/run

shell: all
	@scripts/boot --driver $(or $(DRIVER),rust)

test test-all lint:
	@scripts/check $@

deb: tool
	@scripts/build-deb "$$program"

# With --target, the flag leaves alone the macros that the compiler has to load.
static-tool:
	@target=$$(rustc --print host-tuple) && RUSTFLAGS='-C target-feature=+crt-static' \
		$(CARGO_BUILD) --target "$$target" --target-dir build/static && \
		cp "build/static/$$target/release/ionic-rdma-jobs" build/static
	@echo build/static/ionic-rdma-jobs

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

# Recipes get paths through the environment, so that the shell takes each for one word.
from_home = $(if $(filter ~/%,$(firstword $1)),$(subst ^~/,$(HOME)/,^$1),$1)
export kdir = $(call from_home,$(KDIR))
export prepared = $(call from_home,$(PREPARED))
export destdir = $(call from_home,$(DESTDIR))
export prefix = $(call from_home,$(PREFIX))
export extras = $(prefix)/share/ionic-rdma-rs
override SIGN_KEY := $(call from_home,$(SIGN_KEY))
override SIGN_CERT := $(call from_home,$(SIGN_CERT))
export SIGN_KEY SIGN_CERT
export release = $(file <$(kdir)/include/config/kernel.release)

modules:
	@kernel=$$(packaging/prepare-kernel "$$kdir" "$$prepared" "$$(pwd -P)") && \
		$(MAKE) -C "$$kernel" M="$$(pwd -P)" RUSTC="$$(packaging/find-rustc "$$kernel")" modules

# What the lab builds may need a newer libc than this machine has.
TOOL_FOLDER := build/$(if $(IN_LAB),tool,host-tool)
BUILT_TOOL := $(TOOL_FOLDER)/release/ionic-rdma-jobs
export program = $(or $(call from_home,$(PREBUILT_TOOL)),$(BUILT_TOOL))

tool: $(if $(PREBUILT_TOOL),,$(BUILT_TOOL))

# A rule for the file, so that `sudo make install` needs no cargo after `make tool`.
$(BUILT_TOOL): $(wildcard tools/Cargo.* $(addprefix tools/src/,*.* */*.* */*/*.*))
	$(CARGO_BUILD) --target-dir $(TOOL_FOLDER)
	@touch $@

binary-deb: modules tool
	@packaging/binary/build "$$kdir" "$$program"

ZSH_FOLDER ?= site-functions
INSTALLED = "$$destdir/lib/modules/$$release/updates/ionic_rdma_rs.ko"
TAKE_OVER = "$$destdir/etc/modprobe.d/ionic-rdma-rs.conf"
TOOL = "$$destdir$$prefix/bin/ionic-rdma-jobs"
MAN_PAGE = "$$destdir$$prefix/share/man/man8/ionic-rdma-jobs.8"
FOR_BASH = "$$destdir$$prefix/share/bash-completion/completions/ionic-rdma-jobs"
FOR_FISH = "$$destdir$$prefix/share/fish/vendor_completions.d/ionic-rdma-jobs.fish"
FOR_ZSH = "$$destdir$$prefix/share/zsh/$(ZSH_FOLDER)/_ionic-rdma-jobs"
UNIT = "$$destdir$$prefix/lib/systemd/system/ionic-rdma-jobs.service"
DEPMOD = depmod --basedir "$${destdir:-/}" "$$release"
generate = text=$$($(TOOL) --generate $1) && printf '%s\n' "$$text" | install -D -m 644 /dev/stdin $2

install: modules install-extras install-tool
	install -D -m 644 ionic_rdma_rs.ko $(INSTALLED)
	$(DEPMOD)

# After both builds, so that nothing is installed if one is refused.
install-extras install-tool: | $(if $(filter install,$(MAKECMDGOALS)),modules tool)

install-extras:
	install -D -t "$$destdir$$extras" packaging/card-report
	install -m 644 -t "$$destdir$$extras" packaging/take-over.conf packaging/*.rules

# Root's PATH has sbin first, where an installed 0.3.0 would hide this tool.
install-tool: tool
	install -D "$$program" $(TOOL)
	rm -f "$$destdir$$prefix/sbin/ionic-rdma-jobs"
	$(call generate,man,$(MAN_PAGE))
	$(call generate,bash,$(FOR_BASH))
	$(call generate,fish,$(FOR_FISH))
	$(call generate,zsh,$(FOR_ZSH))
	install -D -t "$$destdir$$extras" tools/slurm-epilog
	install -m 644 -t "$$destdir$$extras" tools/alerts.yml tools/dashboard.json
	install -D -m 644 tools/ionic-rdma-jobs.service $(UNIT)

uninstall:
	$(if $(release),,$(error $(KDIR) has no configured kernel. Set KDIR as for the install))
	[ "$$(readlink $(TAKE_OVER))" != "$$extras/take-over.conf" ] || rm $(TAKE_OVER)
	rm -rf $(INSTALLED) $(TOOL) $(MAN_PAGE) $(FOR_BASH) $(FOR_FISH) $(FOR_ZSH) $(UNIT) "$$destdir$$extras"
	$(DEPMOD)

clean:
	rm -rf build tests/*/target bindings/generated.rs bindings/ethernet_*.h rust-project.json
	find . -name .git -prune -o \( -name '*.ko' -o -name '*.o' -o -name '.*.cmd' -o -name '.*.d' \
		-o -name '*.mod' -o -name '*.mod.c' -o -name '*.rmeta' -o -name Module.symvers \
		-o -name modules.order -o -name __pycache__ \) -prune -exec rm -r {} +
