import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { scratchDir } from './scratch.ts';
import { serve } from './witnesses.ts';

/** An RFC 3161 authority that openssl answers for. Its root is `ca.pem` in `cwd`, beside an unrelated `other.pem`. */
export async function startTimeStampAuthority() {
  const cwd = scratchDir();
  const openssl = (line: string) => execFileSync('openssl', line.split(' '), { cwd, stdio: 'pipe' });
  const make = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2';
  for (const name of ['ca', 'other']) openssl(`${make} -subj /CN=${name} -keyout ${name}.key -out ${name}.pem`);
  const usage = '-addext extendedKeyUsage=critical,timeStamping -addext basicConstraints=CA:FALSE';
  openssl(`${make} -subj /CN=tsa -keyout tsa.key -out tsa.pem -CA ca.pem -CAkey ca.key ${usage}`);
  writeFileSync(join(cwd, 'serial'), '01');
  const settings =
    'serial=serial signer_cert=tsa.pem signer_key=tsa.key signer_digest=sha256 default_policy=1.2.3 digests=sha256';
  writeFileSync(join(cwd, 'conf'), `[tsa]\ndefault_tsa=t\n[t]\n${settings.replaceAll(' ', '\n')}\n`);
  const server = await serve(async (request, response) => {
    writeFileSync(join(cwd, 'query'), await buffer(request));
    response.end(openssl('ts -reply -config conf -queryfile query'));
  });
  return { ...server, cwd, openssl };
}
