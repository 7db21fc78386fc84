import { execFileSync } from 'node:child_process';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { request as httpsRequest } from 'node:https';
import { connect as connectTcp } from 'node:net';
import { join } from 'node:path';
import { SendMessageRequest } from '@a2a-js/sdk';
import { openSession } from '@tacet/client';
import { probe } from '@tacet/client/probe';
import { parseSettings } from '@tacet/runtime/settings';
import { expect, it, onTestFinished, vi } from 'vitest';
import { parse } from 'yaml';
import { gatewayFileSchema } from '../cli/src/run/gateway.ts';
import { hubFileSchema } from '../cli/src/run/hub.ts';
import { relayFileSchema } from '../cli/src/run/relay.ts';
import { freePorts } from '../loadtest/src/rig/loopback.ts';
import { Program } from '../loadtest/src/rig/processes.ts';
import { describeWith, findProgram } from './support/needs.ts';
import { scratchDir } from './support/scratch.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';

const infra = (path) => readFileSync(new URL(`../infra/${path}`, import.meta.url), 'utf8');

it.each([
  ['relay', relayFileSchema],
  ['gateway', gatewayFileSchema],
])("the example settings for a %s fit today's schema", (role, schema) => {
  for (const config of [
    parse(infra(`compose/${role}/${role}.yaml`)),
    parse(infra(`helm/${role}.values.yaml`)).config,
  ]) {
    expect(() => parseSettings(schema, config)).not.toThrow();
  }
});

it("the example settings for a hub fit today's schema", () => {
  expect(() => parseSettings(hubFileSchema, parse(infra('helm/hub.values.yaml')).config)).not.toThrow();
});

it('the Compose file gives the relay no network or volume of the other operator', () => {
  const { relay, ...others } = parse(infra('compose/compose.yaml'), { merge: true }).services;
  const reach = ({ networks, volumes = [], profiles }) => [...networks, ...volumes, ...profiles];
  expect(
    Object.values(others)
      .flatMap(reach)
      .filter((each) => reach(relay).includes(each)),
  ).toEqual([]);
});

describeWith(['promtool'], 'the alert rules', () => {
  it('pass their own tests', () => {
    const cwd = new URL('../infra/prometheus', import.meta.url);
    expect(`${execFileSync('promtool', ['test', 'rules', 'alerts.test.yaml'], { cwd })}`).toContain('SUCCESS');
  });
});

/** Answers every question for an IPv4 address with 127.0.0.`host`, and every other with nothing. */
async function startNameServer(host) {
  const socket = createSocket('udp4').on('message', (question, from) => {
    const wantsIpv4 = question.readUInt16BE(question.length - 4) === 1;
    const record = wantsIpv4 ? [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4, 127, 0, 0, server.host] : [];
    const head = [...question.subarray(0, 2), 0x81, 0x80, 0, 1, 0, Number(wantsIpv4), 0, 0, 0, 0];
    socket.send(Buffer.from([...head, ...question.subarray(12), ...record]), from.port, from.address);
  });
  await once(socket.bind(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void socket.close());
  const server = { host, port: socket.address().port };
  return server;
}

/** Debian's nginx has `stream` as a module of its own, and most others have it built in. */
const STREAM_MODULE = '/usr/lib/nginx/modules/ngx_stream_module.so';

describeWith(['nginx', 'openssl'], 'the nginx examples', () => {
  it('carry cells and runs, the relay in front of the load balancer, whose address has changed', async () => {
    const dir = scratchDir();
    const stack = await startStack();
    onTestFinished(() => stack.close());
    const [relayPort, balancerPort, mailboxPort, deadPort, frontPort] = await freePorts(5);
    const subject = ['-subj', '/CN=test', '-addext', 'subjectAltName=DNS:gateway.acme.example,IP:127.0.0.1'];
    const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', 'key.pem'];
    execFileSync('openssl', ['req', '-x509', ...key, ...subject, '-out', 'cert.pem'], { cwd: dir, stdio: 'ignore' });
    const names = await startNameServer(2);
    const local = (name, port) =>
      infra(`nginx/${name}.conf`)
        .replace('listen 443', `listen 127.0.0.1:${port}`)
        .replace('gateway.acme.example:443', `gateway.acme.example:${balancerPort}`)
        .replace('127.0.0.53 valid=30s', `127.0.0.1:${names.port}`)
        .replace('server 127.0.0.1:8080', `server ${new URL(stack.relayUrl).host}`)
        .replace('10.0.0.10:8444', `127.0.0.1:${mailboxPort}`)
        .replace('10.0.0.12:8080', new URL(stack.gateway.url).host)
        .replace(/10\.0\.0\.\d+:\d+/g, `127.0.0.1:${deadPort}`)
        .replace('/etc/ssl/certs/ca-certificates.crt', join(dir, 'cert.pem'))
        .replace(/\/etc\/tacet|\/var\/cache\/nginx|\/run(?=\/tacet)/g, dir);
    const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((name) => `${name}_temp_path ${dir};`);
    writeFileSync(
      join(dir, 'nginx.conf'),
      `${existsSync(STREAM_MODULE) ? `load_module ${STREAM_MODULE};` : ''}
       daemon off; master_process off; pid ${dir}/pid; events {} ${local('relay-stream')}
       http { ${temporary.join('')}\n${local('relay', relayPort)}${local('balancer', balancerPort)}
       ${local('relay-balancer', frontPort)} }`,
    );
    const nginx = new Program([findProgram('nginx'), '-e', 'stderr', '-c', join(dir, 'nginx.conf')], async () => {
      const socket = connectTcp(relayPort, '127.0.0.1');
      return once(socket, 'connect').then(() => socket.destroy());
    });
    onTestFinished(() => nginx.stop());
    await nginx.start();

    // A body that is declared and not passed on would swallow the start of the next client's request.
    const ca = readFileSync(join(dir, 'cert.pem'), 'utf8');
    const ask = async (options, body) => {
      const [reply] = await once(
        httpsRequest(`https://127.0.0.1:${relayPort}/ohttp`, { ca, ...options }).end(body),
        'response',
      );
      return reply.resume().statusCode;
    };
    expect(await ask({})).toBe(502);
    names.host = 1;
    await vi.waitFor(async () => expect(await ask({ method: 'POST' }, 'no cell')).toBe(415), {
      timeout: 30_000,
      interval: 200,
    });
    expect(await ask({ headers: { 'content-length': 9 } }, 'some body')).toBe(200);
    expect(await ask({ method: 'POST' }, 'no cell')).toBe(415);

    const address = stack.address.replace(stack.relayUrl, `https://127.0.0.1:${relayPort}/ohttp`);
    const warnings = [];
    const session = await openSession([address], {
      ...INTERACTIVE,
      data: scratchDir(),
      ca,
      onWarning: (text) => warnings.push(text),
    });
    onTestFinished(() => session.destroy());
    const client = await session.clientFor(address);
    const request = (text) =>
      SendMessageRequest.fromJSON({
        message: { messageId: crypto.randomUUID(), role: 'ROLE_USER', parts: [{ text }] },
      });
    const large = Array.from({ length: 8000 }, () => crypto.randomUUID()).join(' ');
    expect(JSON.stringify(await client.sendMessage(request(large)))).toContain(large);
    // This task never ends, so its first event arrives only if nginx does not buffer.
    const stream = client.sendMessageStream(request('hold'));
    expect((await stream.next()).value.payload.$case).toBe('task');
    await stream.return();
    expect(warnings).toEqual([]);

    const findings = await probe({ ...stack.link, relays: [`https://127.0.0.1:${frontPort}/ohttp`], ca });
    expect(findings.filter(({ result }) => result !== 'ok')).toEqual([]);
  });
});
