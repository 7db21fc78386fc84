import { statSync } from 'node:fs';
import { resolve } from 'node:path';
import { readSecret } from '@tacet/runtime/files';
import { isJwt } from '@tacet/shared/tokens';

/** The account in a file. A JWT expires, so its file is read again for each draw, unless it can be read only once. */
export function accountIn(file: string): string | { file: string } {
  const [account, path] = [readSecret(file, 'account file'), resolve(file)];
  return isJwt(account) && !/^\/(dev\/(fd\/|stdin$)|proc\/)/.test(path) && statSync(path).isFile()
    ? { file: path }
    : account;
}
