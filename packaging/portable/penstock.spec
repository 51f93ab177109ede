# Packs the tree that scripts/package has built. It needs nothing but glibc, so its scripts are in rpm's own Lua.

%define _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm
%define _buildhost localhost
%define _binary_payload w6.xzdio
%define _binary_filedigest_algorithm 8
%define _build_id_links none
%define __os_install_post %{nil}

Name: penstock
Version: %{penstock_version}
Release: 1
Summary: Storage staging daemon with RDMA transport
License: Not yet chosen
# The libraries that it carries are private, and must not be offered to other packages.
AutoReqProv: no
Conflicts: glibc < 2.28
Recommends: fuse3 libibverbs librdmacm logrotate

%description
Programs write into a mounted directory at local speed. The daemon pushes
the files over RDMA or TCP, and the remote daemon publishes each one whole,
after checking it.

%install
mkdir -p %{buildroot}
cp -a '%{penstock_tree}' %{buildroot}/usr
install -D -m 644 -t %{buildroot}/etc/penstock %{buildroot}/usr/share/penstock/penstock.toml
install -D -m 644 %{buildroot}/usr/share/penstock/logrotate.conf %{buildroot}/etc/logrotate.d/penstock

%files
%defattr(-,root,root,-)
%dir /etc/penstock
%config(noreplace) /etc/penstock/penstock.toml
%config(noreplace) /etc/logrotate.d/penstock
/usr/bin/*
/usr/include/penstock
/usr/lib/cmake/Penstock
/usr/lib/penstock
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/share/bash-completion/completions/*
/usr/share/doc/penstock
/usr/share/man/man*/*
/usr/share/penstock

# As in debian/postinst, the service is neither started nor restarted.
%post -p <lua>
if posix.access("/usr/bin/systemd-sysusers", "x") then os.execute("systemd-sysusers penstock.conf") end
if posix.access("/run/systemd/system") then
  os.execute([[systemctl daemon-reload; systemctl --quiet is-active penstock &&
    echo "The old penstockd is still running. Run 'systemctl restart penstock' when nothing writes to its mounts."]])
end

%preun -p <lua>
-- At an upgrade, one instance remains.
if tonumber(arg[2]) == 0 and posix.access("/run/systemd/system") then
  os.execute("systemctl stop 'penstock-watch@*'; systemctl disable --now penstock")
end

%postun -p <lua>
if posix.access("/run/systemd/system") then os.execute("systemctl daemon-reload") end
