# shellcheck shell=bash
# What the scripts that run outside the lab share.

cache=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ionic_rdma_rs}
cache=$(realpath --canonicalize-missing "$cache")

install_mmdebstrap() {
	local sudo=() hint="as root, run: apt-get install mmdebstrap uidmap"
	[ "$(id -u)" = 0 ] || sudo=(sudo)
	[ "$(id -u)" = 0 ] || command -v sudo >/dev/null || die "mmdebstrap or uidmap is missing; $hint"
	say "installing mmdebstrap and uidmap, the only packages that the lab needs on this machine"
	{ "${sudo[@]}" apt-get update && "${sudo[@]}" apt-get install -y mmdebstrap uidmap; } >"$cache/apt.log" 2>&1 ||
		die "could not install mmdebstrap (see $cache/apt.log); $hint"
}

need_mmdebstrap() {
	command -v apt-get >/dev/null || die "apt-get is missing: the lab needs a Debian host"
	command -v mmdebstrap >/dev/null || install_mmdebstrap
	[ "$(id -u)" = 0 ] || command -v newuidmap >/dev/null || install_mmdebstrap
}

# bootstrap TARGET OPTION...: runs mmdebstrap with the mirror and the options of this machine's apt.
bootstrap() {
	local mirror options
	# shellcheck disable=SC2016 # apt expands this, not the shell
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
	mapfile -t options < <(apt-config dump Acquire | grep -Ei 'proxy|Check-Valid-Until|Check-Date')
	# It hands its own descriptors to dash, which takes none above 9, so it must inherit none.
	mmdebstrap --verbose --variant=apt "${options[@]/#/--aptopt=}" "${@:2}" "$SUITE" "$1" ${mirror:+"$mirror"} \
		3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-
}
