import { randomUUID, X509Certificate } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import { type FileHandle, link, mkdir, open, rename, rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import { messageOf, TacetError } from '@tacet/shared/errors';
import envPaths from 'env-paths';
import { slipInSecret } from '../settings.ts';

const MAX_FILE_BYTES = 64 * 1024 * 1024;

/** The user's data folder for tacet, as the platform places it. */
export function defaultDataDir(): string {
  return envPaths('tacet', { suffix: '' }).data;
}

/** A user's UTF-8 file, less any byte-order mark. `what` names it in errors, as in "configuration". */
export function readText(path: string, what: string): string {
  let bytes: Buffer;
  try {
    if (statSync(path).size > MAX_FILE_BYTES) throw new Error('it is over 64 MiB');
    bytes = readFileSync(path);
  } catch (error) {
    const causes: Record<string, string> = {
      ENOENT: `there is no such file${path.startsWith('~/') ? '. Only a shell expands ~, so give the full path' : ''}`,
      EISDIR: 'it is a folder',
      EACCES: 'this user may not read it',
    };
    const cause = causes[(error as NodeJS.ErrnoException).code ?? ''] ?? messageOf(error);
    throw new TacetError('FILE_UNREADABLE', `Cannot read the ${what} ${path}: ${cause}.`);
  }
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw new TacetError('FILE_UNREADABLE', `The ${what} ${path} is not UTF-8 text. Save it as UTF-8.`);
  }
}

/** A secret kept in a file, without the white space around it. */
export function readSecret(path: string, what: string): string {
  return checkedSecret(readText(path, what).trim(), path, what);
}

const MAX_SECRETS = 4;

/** Secrets of which any will do, one on each line, so that an old and a new one can overlap. */
export function readSecrets(path: string, what: string): string[] {
  const text = readText(path, what).trim();
  const lines = text.split(/\s*[\r\n]\s*/);
  // A comment or a label would become a secret that anyone could guess.
  if (lines.length > MAX_SECRETS || (lines.length > 1 && lines.some((line) => /^(#|\/\/|;|--|```)|:$/.test(line)))) {
    const rule = `up to ${MAX_SECRETS} secrets, one on each line, and no comment or label`;
    throw new TacetError('CONFIG_ERROR', `The ${what} ${path} must hold ${rule}.`);
  }
  return lines.map((line) => checkedSecret(line, path, what));
}

function checkedSecret(secret: string, path: string, what: string): string {
  if (!secret) throw new TacetError('FILE_UNREADABLE', `The ${what} ${path} is empty.`);
  const slip = slipInSecret(secret);
  if (slip) throw new TacetError('CONFIG_ERROR', `The ${what} ${path} ${slip}. It must hold the secret alone.`);
  return secret;
}

/** PEM certificates to trust. TLS would take any text for them, and then trust nothing. */
export function readAuthorities(path: string, what = 'CA file'): string {
  const pem = readText(path, what);
  try {
    new X509Certificate(pem);
  } catch {
    throw new TacetError('CONFIG_ERROR', `The ${what} ${path} holds no PEM certificate.`);
  }
  return pem;
}

/**
 * Writes a file that only its owner can read: whole or not at all, and durably.
 * With `exclusive` it rejects with `EEXIST` rather than replace one.
 */
export async function writePrivate(
  path: string,
  data: string | Uint8Array | ((file: FileHandle) => Promise<string>),
  { exclusive = false } = {},
): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  const draft = `${path}.${randomUUID()}`;
  try {
    const file = await open(draft, 'wx', 0o600);
    try {
      await file.writeFile(typeof data === 'function' ? await data(file) : data);
      await file.sync();
    } finally {
      await file.close();
    }
    await (exclusive ? link : rename)(draft, path);
  } finally {
    await rm(draft, { force: true });
  }
  await syncFolder(dirname(path));
}

/** Makes a new or changed name in `dir` durable. */
export async function syncFolder(dir: string): Promise<void> {
  // Windows cannot open a folder, and makes the new name durable by itself.
  if (process.platform === 'win32') return;
  const folder = await open(dir, 'r');
  await folder.sync().finally(() => folder.close());
}
