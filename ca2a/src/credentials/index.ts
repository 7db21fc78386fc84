export { type ChainRules, DEFAULT_MAX_DEPTH, leafOf, parseChain, readChain, verifyChain, verifyHop } from './chain.ts';
export { type Credential, chainHash, issueCredential, parseCredential, signatureSchema, text } from './credential.ts';
export { forgetSignatures, publicKeySchema, SigningKey, verifyRecurring, verifySignature } from './keys.ts';
export { parseRevocations, type Revocation, RevocationFile, Revocations } from './revocation.ts';
