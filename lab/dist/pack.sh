#!/bin/sh
# Usage: pack.sh STAGE VERSION FOLDER
# Makes the tarball and the .deb from what stage.sh has gathered.
set -eu
umask 022
stage=$1 version=$2 out=$3
name=amberlab-$version
root=$out/root

rm -rf "$out"
mkdir -p "$root/DEBIAN"
tar -C "$stage" -czf "$out/$name-linux-amd64.tar.gz" --sort=name --owner=0 --group=0 --transform="s,^\.,$name," .

DESTDIR=$root sh "$stage/install.sh" /usr
# Where Debian's own packages have these.
mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
mv "$root/usr/share/doc/amberlab/LICENSE" "$root/usr/share/doc/amberlab/copyright"
ln -s copyright "$root/usr/share/doc/amberlab/LICENSE"
install -D -m 600 "$stage/share/amberlab/serve.env" "$root/etc/amberlab/serve.env"
echo /etc/amberlab/serve.env >"$root/DEBIAN/conffiles"

cat >"$root/DEBIAN/control" <<END
Package: amberlab
Version: $version
Architecture: amd64
Maintainer: ${DEB_MAINTAINER:-The amberlab authors <root@localhost>}
Installed-Size: $(du -sk --apparent-size "$root" | cut -f1)
Depends: libc6, e2fsprogs
Section: admin
Priority: optional
Description: containment lab for high-risk AI model evaluations
 Runs an agent in a microVM with no way out, freezes it when it crosses a line,
 and keeps the machine as evidence. "amberlab setup" fetches the rest.
END
# The service is neither enabled nor restarted unasked: a restart ends its live runs.
install /dev/stdin "$root/DEBIAN/postinst" <<'END'
#!/bin/sh
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true
END
cp "$root/DEBIAN/postinst" "$root/DEBIAN/postrm"
install /dev/stdin "$root/DEBIAN/prerm" <<'END'
#!/bin/sh
[ "$1" != remove ] || [ ! -d /run/systemd/system ] || systemctl disable --now amberlab || true
END
dpkg-deb --root-owner-group -Zgzip --build "$root" "$out/amberlab_${version}_amd64.deb" >/dev/null
rm -rf "$root"

(cd "$out" && sha256sum amberlab* >SHA256SUMS)
ls "$out"/*
