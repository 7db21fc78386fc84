import { execFileSync, spawn } from 'node:child_process';
import { generateKeyPairSync, sign } from 'node:crypto';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import * as tlog from '@tacet/shared/tlog';
import { expect, vi } from 'vitest';
import { scratchDir } from './scratch.ts';
import { freePort } from './stack.ts';

export async function serve(listener: RequestListener) {
  const server = createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${(server.address() as any).port}`,
    close: () => server.close().closeAllConnections(),
  };
}

/** A witness of any of tacet's logs, which can be taken down. */
export async function startWitness(name = 'witness.example') {
  const { publicKey, privateKey } = generateKeyPairSync('ed25519');
  const key = tlog.noteKey(
    name,
    tlog.KeyType.witness,
    Buffer.from(publicKey.export({ format: 'jwk' }).x!, 'base64url'),
  );
  const heads = new Map<string, tlog.TreeHead>();
  const answer = (body: string): [number, string?] => {
    const split = body.indexOf('\n\n');
    const [old, ...proof] = body.slice(0, split).split('\n');
    const checkpoint = tlog.openCheckpoint(body.slice(split + 2));
    const known = heads.get(checkpoint.origin);
    if (old !== `old ${known?.size ?? 0}`) return [409, `${known?.size ?? 0}\n`];
    if (
      known?.size &&
      !tlog.verifyConsistency(
        known,
        proof.map((line) => tlog.fromBase64(line)),
        checkpoint,
      )
    )
      return [422];
    heads.set(checkpoint.origin, checkpoint);
    const time = Buffer.alloc(8);
    time.writeBigUInt64BE(BigInt(Math.floor(Date.now() / 1000)));
    const signature = sign(null, Buffer.from(tlog.cosignedText(checkpoint.text, time.readBigUInt64BE())), privateKey);
    return [200, tlog.signatureLine(key, Buffer.concat([time, signature]))];
  };
  const server = await serve(async (request, response) => {
    const body = await text(request).catch(() => '');
    if (witness.down || !body) return;
    const [status, reply] = answer(body);
    response.writeHead(status).end(reply);
  });
  const vkey = tlog.formatKey(key);
  const witness = { key: vkey, setting: `${vkey}@${server.url}`, heads, down: false, close: server.close };
  return witness;
}

/** torchwood's witness, which takes its key from an SSH agent. */
export async function startLitewitness() {
  const dir = scratchDir();
  const [socket, keyFile, db] = ['agent', 'key', 'db'].map((name) => join(dir, name)) as [string, string, string];
  const agent = spawn('ssh-agent', ['-D', '-a', socket], { stdio: 'ignore' });
  execFileSync('ssh-keygen', ['-q', '-t', 'ed25519', '-N', '', '-f', keyFile]);
  await vi.waitFor(() => expect(existsSync(socket)).toBe(true), 10_000);
  execFileSync('ssh-add', ['-q', keyFile], { env: { ...process.env, SSH_AUTH_SOCK: socket } });
  const fingerprint = execFileSync('ssh-keygen', ['-l', '-f', keyFile]).toString().split(' ')[1]!;
  const listen = `127.0.0.1:${await freePort()}`;
  const child = spawn('litewitness', [
    '-db',
    db,
    '-name',
    'lite.example',
    '-ssh-agent',
    socket,
    '-key',
    fingerprint,
    '-listen',
    listen,
  ]);
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (data) => (output += data));
  await vi.waitFor(() => expect(output).toMatch(/listening/), 20_000);
  const key = /lite\.example\+[0-9a-f]{8}\+[\w+/]{44}/.exec(output)![0];
  return {
    key,
    setting: `${key}@http://${listen}`,
    addLog(vkey: string) {
      const log = ['-db', db, '-origin', vkey.split('+')[0]!];
      execFileSync('witnessctl', ['add-log', ...log], { stdio: 'pipe' });
      execFileSync('witnessctl', ['add-key', ...log, '-key', vkey], { stdio: 'pipe' });
    },
    close() {
      child.kill();
      agent.kill();
    },
  };
}
