#!/bin/sh
# Fetches the named programs for the tests, unless they are on the PATH or in .tools/bin already.
# It writes only under .tools, needs no root and starts no service.
#
# A program comes from the system's apt sources, or else from conda-forge. A name with a version, such as
# redis-server=6.2, always comes from conda-forge, and becomes .tools/bin/redis-server-6.2.
set -u
umask 022
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
cache=$tools/cache
PATH="$PATH:$tools/bin"

has() { command -v "$1" >/dev/null; }

# Links the file $1 into .tools/bin if it starts. So an interrupted fetch leaves no broken program there.
link_if_it_starts() {
	case $name in
	nginx) flag=-v ;;
	caddy) flag=version ;;
	*) flag=--version ;;
	esac
	# Only its output shows that wrk has started, because it fails after printing its version.
	{ "$1" $flag || { [ "$name" = wrk ] && "$1" $flag | grep '^wrk '; }; } && ln -sf "$1" "$tools/bin/$name"
}

# Debian keeps an installed PostgreSQL off the PATH.
from_system() {
	[ "$name" = postgres ] || return
	for server in /usr/lib/postgresql/*/bin/postgres; do
		link_if_it_starts "$server" && return
	done
}

# Runs apt-get with the system's sources, but with its lists and downloads in the cache.
# The system's hooks are cleared, because they write outside it.
private_apt() {
	mkdir -p "$cache/lists/partial" "$cache/archives/partial"
	cat >"$cache/apt.conf" <<-EOF
		Dir::State::Lists "$cache/lists";
		Dir::Cache "$cache";
		Dir::Cache::Archives "$cache/archives";
		Dir::Log "$cache";
		Debug::NoLocking true;
		Acquire::Retries 3;
		#clear APT::Update;
		#clear APT::Install;
		#clear AptCli::Hooks;
	EOF
	apt-get -q -c "$cache/apt.conf" "$@"
}

# Downloads packages, with the dependencies that the system lacks, and unpacks them into $prefix.
unpack() {
	[ -d "$cache/lists" ] || private_apt update # One unreachable source must not stop the others.
	rm -f "$cache"/archives/*.deb
	private_apt install --download-only --reinstall --no-install-recommends -y "$@" || return
	rm -f "$cache"/archives/libc6_*.deb # The C library has to match the system's loader.
	for package in "$cache"/archives/*.deb; do
		dpkg -x "$package" "$prefix" || return
	done
}

# Writes a script into $prefix/launch that runs the unpacked file $1 with the unpacked libraries.
# Its home is $prefix too, and $2 has further variables for it. The script still works in a copy of $prefix.
write_launcher() {
	launcher=$prefix/launch/${1##*/}
	mkdir -p "$prefix/launch"
	cat >"$launcher" <<-EOF
		#!/bin/sh
		root=\$(dirname "\$(readlink -f "\$0")")/..
		for dir in "\$root"/lib/*-linux-* "\$root"/usr/lib/*-linux-* "\$root"/usr/lib/*-linux-*/pulseaudio; do
		  export LD_LIBRARY_PATH="\$dir\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}"
		done
		HOME="\$root" ${2:-} exec "\$root${1#"$prefix"}" "\$@"
	EOF
	chmod +x "$launcher"
}

from_apt() {
	has apt-get && [ "$name" = "$wanted" ] || return
	case $name in
	redis-server | valkey-server) # The server is a link to a file in the package of its tools.
		unpack "$name" "${name%-server}-tools" && write_launcher "$prefix/usr/bin/$name" ;;
	nginx)
		unpack nginx && write_launcher "$prefix/usr/sbin/nginx" ;;
	postgres)
		unpack postgresql && write_launcher "$prefix"/usr/lib/postgresql/*/bin/initdb &&
			write_launcher "$prefix"/usr/lib/postgresql/*/bin/postgres ;;
	chromium)
		unpack chromium chromium-common fonts-dejavu-core && cp "$tools/../scripts/fonts.conf" "$prefix" &&
			write_launcher "$prefix/usr/lib/chromium/chromium" \
				'FONTCONFIG_FILE="$root/fonts.conf" XDG_CONFIG_HOME="$root" XDG_CACHE_HOME="$root"' ;;
	*)
		unpack "$name" && write_launcher "$prefix/usr/bin/$name" ;;
	esac && link_if_it_starts "$prefix/launch/$name"
}

# Conda gets a home in the cache, because it keeps packages and a list of environments in the user's.
from_conda_forge() {
	conda=$(command -v micromamba || command -v mamba || command -v conda) || return
	case $name in
	chromium) return 1 ;;
	postgres) package=postgresql ;;
	*) package=$wanted ;;
	esac
	[ ! -f ~/.condarc ] || cp ~/.condarc "$cache" # It may name a proxy or a mirror.
	env HOME="$cache" XDG_CACHE_HOME="$cache" \
		MAMBA_ROOT_PREFIX="$cache/conda" CONDA_PKGS_DIRS="$cache/conda/pkgs" \
		"$conda" create -y -p "$prefix" --override-channels -c conda-forge "$package" &&
		link_if_it_starts "$prefix/bin/${wanted%=*}"
}

fetch() {
	for source in system apt conda_forge; do
		rm -rf "$prefix"
		"from_$source" >>"$tools/install.log" 2>&1 </dev/null && return
	done
	rm -rf "$prefix"
	return 1
}

rm -rf "$cache" # An interrupted run may have left half of apt's lists.
status=0
for wanted; do
	case $wanted in
	bin | cache | *[!a-z0-9=.-]* | [!a-z]* | '') echo "install.sh: '$wanted' is not the name of a program" >&2 && exit 2 ;;
	esac
	name=$(echo "$wanted" | tr = -)
	prefix=$tools/$name
	has "$name" && continue
	mkdir -p "$tools/bin" "$cache"
	printf 'Fetching %s into .tools/%s ... ' "$wanted" "$name"
	start=$(date +%s)
	if fetch; then
		echo "done in $(($(date +%s) - start)) s ($source)" | tr _ -
	else
		echo "failed with apt and with conda-forge. See .tools/install.log."
		status=1
	fi
done
rm -rf "$cache"
exit $status
