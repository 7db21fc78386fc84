import { execFile, spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { ExtendedKeyUsageExtension } from '@peculiar/x509';
import { vi } from 'vitest';
import { scratchDir } from '../../../test/support/scratch.ts';
import { fileOf, testRoot } from './pki.ts';

export const SWTPM_PROGRAMS = ['swtpm', 'tpm2_quote'];
export const AK_USAGE = [new ExtendedKeyUsageExtension(['2.23.133.8.3'])];

const HANDLE = '0x81010002';
const RESTRICTED_SIGNING = 'fixedtpm|fixedparent|sensitivedataorigin|userwithauth|restricted|sign';
const KEY_TYPES = {
  ecc: 'ecc256:ecdsa-sha256:null',
  rsa: 'rsa2048:rsassa-sha256:null',
  pss: 'rsa2048:rsapss-sha256:null',
};
const sha256 = (...parts: Buffer[]) => createHash('sha256').update(Buffer.concat(parts)).digest();

/**
 * A software TPM that has measured `software` into PCR 7, and whose attestation key is certified under a test root.
 * Comes with settings for its attester and a policy that accepts it.
 */
export async function startSwtpm(software: string, keyType: keyof typeof KEY_TYPES = 'ecc') {
  const dir = scratchDir();
  const socket = join(dir, 'tpm');
  const child = spawn(
    'swtpm',
    [
      ...['socket', '--tpm2', '--tpmstate', `dir=${dir}`, '--flags', 'not-need-init,startup-clear'],
      ...['--server', `type=unixio,path=${socket}`, '--ctrl', `type=unixio,path=${socket}.ctrl`],
    ],
    { stdio: 'ignore' },
  );
  const exited = once(child, 'exit');
  const close = async () => {
    child.kill();
    await exited;
  };
  const tcti = `swtpm:path=${socket}`;
  const run = (tool: string, ...args: string[]) =>
    promisify(execFile)(`tpm2_${tool}`, ['-T', tcti, ...args], { cwd: dir });
  const measure = (text: string) => run('pcrextend', `7:sha256=${sha256(Buffer.from(text)).toString('hex')}`);

  try {
    await vi.waitUntil(() => existsSync(socket) && existsSync(`${socket}.ctrl`), { timeout: 30_000 });
    const key = ['-G', KEY_TYPES[keyType], '-a', RESTRICTED_SIGNING];
    await run('createprimary', '-C', 'e', ...key, '-c', 'ak.ctx', '-f', 'der', '-o', 'ak.der');
    await run('evictcontrol', '-c', 'ak.ctx', HANDLE);
    await run('flushcontext', '--transient-object');
    await measure(software);
  } catch (error) {
    await close();
    throw error;
  }

  const root = await testRoot('Test TPM Root');
  const ak = await root.issue('Test AK', { spki: readFileSync(join(dir, 'ak.der')), extensions: AK_USAGE });
  const pcr7 = sha256(Buffer.alloc(32), sha256(Buffer.from(software)));
  const measurements = sha256(Buffer.alloc(7 * 32), pcr7).toString('hex');
  const scheme = keyType === 'pss' ? ('rsapss' as const) : undefined;
  const attester = { platform: 'tpm' as const, tcti, key: HANDLE, scheme, certificates: fileOf(ak.pem) };
  return { attester, policy: { tpm: { roots: fileOf(root.pem), measurements } }, measure, close };
}
