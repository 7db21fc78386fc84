// A gateway makes twelve RSA keys as it starts, which over the whole suite would take minutes. With TEST_PRIMES set, each key
// is instead the product of two primes that primes.ts made for the run. No pair is used twice, in any process.
const crypto = require('node:crypto');
const { appendFileSync, readFileSync } = require('node:fs');
const { syncBuiltinESMExports } = require('node:module');
const { promisify } = require('node:util');

const E = 65537n;

function inverse(value, modulus) {
  let [a, b, x, y] = [value % modulus, modulus, 1n, 0n];
  while (b) [a, b, x, y] = [b, a % b, y, x - (a / b) * y];
  return (x + modulus) % modulus;
}

function base64url(value) {
  const hex = value.toString(16);
  return Buffer.from(hex.length % 2 ? `0${hex}` : hex, 'hex').toString('base64url');
}

/** An append is atomic, so the place of this process's line is a number that no other gets. */
function nextNumber(file) {
  const line = crypto.randomBytes(6).toString('base64url');
  appendFileSync(file, `${line}\n`);
  return readFileSync(file, 'latin1').indexOf(line) / (line.length + 1);
}

function nextKey(file) {
  const primes = readFileSync(file, 'latin1').split('\n').map(BigInt);
  let [high, low] = [1, nextNumber(`${file}.used`)];
  while (low >= high) low -= high++;
  if (high >= primes.length) return undefined;
  const [p, q] = [primes[high], primes[low]];
  const d = inverse(E, (p - 1n) * (q - 1n));
  const parts = { n: p * q, e: E, d, p, q, dp: d % (p - 1n), dq: d % (q - 1n), qi: inverse(q, p) };
  const members = Object.entries(parts).map(([name, value]) => [name, base64url(value)]);
  return crypto.createPrivateKey({ format: 'jwk', key: { kty: 'RSA', ...Object.fromEntries(members) } });
}

const real = crypto.generateKeyPair;
crypto.generateKeyPair = Object.assign((...args) => real(...args), {
  async [promisify.custom](type, options) {
    const file =
      type === 'rsa' && options.modulusLength === 2048 && options.privateKeyEncoding && process.env.TEST_PRIMES;
    const key = file && nextKey(file);
    if (!key) return promisify(real)(type, options);
    const publicKey = crypto.createPublicKey(key).export(options.publicKeyEncoding);
    return { publicKey, privateKey: key.export(options.privateKeyEncoding) };
  },
});
syncBuiltinESMExports();
