#!/bin/sh
# Builds images with Docker as people write them, and saves them in /root.
set -eu
systemctl start docker
docker load -qi /root/base.tar
cd "$(mktemp -d)"
mkdir git
# shellcheck disable=SC2046 # one word for each library
cp --parents -rL /usr/bin/git /usr/bin/setpriv /usr/bin/git-upload-pack /usr/share/git-core/templates $(ldd /usr/bin/git /usr/bin/setpriv | grep -o " /[^ ]*\|	/[^ ]*" | sort -u) git

build() {
	cat >Dockerfile
	docker build -q --network none -t "example.com/$1" .
	docker save -o "/root/$1.tar" "example.com/$1"
}

build small <<'END'
FROM example.com/lab
COPY git/ /
ENV PATH=/root/.tool/bin:$PATH GREETING="a b" GIT_AUTHOR_NAME=ci GIT_COMMITTER_NAME=ci EMAIL=ci@example.com
WORKDIR /app
RUN mkdir -p /home /root/.tool/bin /usr/local/bin /var/log && mkdir -m 1777 /var/tmp && chmod 700 /root \
	&& printf '#!/bin/sh\necho from the tool\n' >/root/.tool/bin/tool && chmod 755 /root/.tool/bin/tool \
	&& echo app:x:1000:1000::/home/app:/bin/sh >>/etc/passwd && printf 'app:x:1000:\nmedia:x:50:app\n' >>/etc/group \
	&& mkdir -p /root/.local/lib && touch /root/.local/lib/tool.py \
	&& mkdir /home/app && chown app:app /home/app \
	&& ln -s /dev/stdout /var/log/access.log && rm /bin/vi \
	&& git init -q -b main && mkdir modules && echo one >modules/file && ln modules/file linked \
	&& (umask 077; echo private >.env) && git add . && git commit -qm first
VOLUME /data
END

# More than the stand-in for root is given.
build large <<'END'
FROM example.com/small
RUN truncate -s 20M model && git update-index --refresh
END

build user <<'END'
FROM example.com/small
USER app
WORKDIR /home/app
END

# As for OpenShift: a user with no account, whose group owns its home.
build home <<'END'
FROM example.com/lab
ENV HOME=/srv/app
RUN mkdir -p -m 775 $HOME && echo kept >$HOME/.settings
USER 1001
END
