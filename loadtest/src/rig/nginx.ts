import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import type { Rig } from './index.ts';
import { freePorts } from './loopback.ts';

/** Starts nginx as a relay to `gatewayUrl`, tuned as an operator would. Resolves to nothing if it is not installed. */
export async function startNginx(
  rig: Rig,
  gatewayUrl: string,
  tls?: { tlsCert: string; tlsKey: string },
): Promise<{ url: string; pid: number } | undefined> {
  const program = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin']
    .map((dir) => join(dir, 'nginx'))
    .find(existsSync);
  if (!program) return undefined;
  const [port] = await freePorts(1);
  const gateway = new URL(gatewayUrl);
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${kind};`);
  rig.file(
    'nginx.conf',
    `daemon off; master_process off; pid nginx.pid; error_log stderr;
    events { worker_connections 16384; }
    http {
      ${temporary.join(' ')}
      access_log off; keepalive_requests 1000000;
      upstream gateway { server ${gateway.host}; keepalive 1024; keepalive_requests 1000000; }
      server {
        listen 127.0.0.1:${port} backlog=4096${tls ? ' ssl' : ''};
        ${tls ? `ssl_protocols TLSv1.3; ssl_certificate ${tls.tlsCert}; ssl_certificate_key ${tls.tlsKey};` : ''}
        location = /ohttp {
          proxy_pass http://gateway${gateway.pathname};
          proxy_http_version 1.1;
          proxy_set_header Connection "";
        }
      }
    }`,
  );
  // Any answer shows that it listens, and a TLS port answers plain HTTP with a 400.
  const origin = `http://127.0.0.1:${port}`;
  const { pid } = await rig.start([program, '-p', rig.dir, '-c', 'nginx.conf', '-e', 'stderr'], () => fetch(origin));
  return { url: `${tls ? 'https' : 'http'}://127.0.0.1:${port}/ohttp`, pid };
}
