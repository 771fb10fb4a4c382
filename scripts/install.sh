#!/bin/sh
# Makes sure that a program is on the PATH or in .tools/bin, using the package manager that
# it finds. It starts no service and asks for no password.
set -u
program=$1
package=$program
[ "$program" != postgres ] || package=postgresql
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH="$PATH:$tools/bin"

has() { command -v "$1" >/dev/null; }

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi
}

# Unpacks the program's package into .tools, and links it if it runs. It takes the program's directory
# in the package, and the flag that prints its version.
unpack() {
	(cd "$tools" && apt-get download "$program" && dpkg -x "$program"_*.deb "$program") &&
		"$tools/$program/$1/$program" "$2" && ln -sf "../$program/$1/$program" "$tools/bin/"
}

# Debian's server packages would start a service, so they are only unpacked. The binary of
# redis-server and of valkey-server is in the package of its tools.
with_apt() {
	has apt-get || return
	as_root apt-get update
	case $program in
	prometheus) unpack usr/bin --version ;;
	nginx) unpack usr/sbin -v ;;
	postgres) # Its package would start a service, so only a copy that is there already is used.
		for found in /usr/lib/postgresql/*/bin/postgres; do
			[ ! -x "$found" ] || ln -sf "$found" "$tools/bin/"
		done ;;
	caddy) unpack usr/bin version ;;
	chromium) as_root apt-get install -y --no-install-recommends chromium fonts-liberation ;;
	goaccess) as_root apt-get install -y --no-install-recommends goaccess ;;
	*) as_root apt-get install -y --no-install-recommends "${program%-server}-tools" &&
		ln -sf "/usr/bin/${program%-server}-check-rdb" "$tools/bin/$program" ;;
	esac
}

with_conda() {
	for conda in micromamba mamba conda; do
		has $conda && $conda create -y -p "$tools/$program" --override-channels -c conda-forge "$package" &&
			ln -sf "$tools/$program/bin/$program" "$tools/bin/" && return
	done
}

with_brew() { has brew && brew install "${package%-server}"; }

with_dnf() { has dnf && as_root dnf install -y "${program%-server}"; }

has "$program" && exit
mkdir -p "$tools/bin"
echo "Getting $program (log: .tools/install.log)"
for manager in apt conda brew dnf; do
	"with_$manager" >>"$tools/install.log" 2>&1 </dev/null
	has "$program" && exit
done
exit 1
