from segeval.results.fingerprint import InputWatch as InputWatch
