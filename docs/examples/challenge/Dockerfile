# Build it in a folder with segeval's wheel, evaluate.sh, challenge.toml and ref/.
# In challenge.toml, write ref = "ref".
FROM python:3.11-slim
COPY segeval_masks-*.whl /tmp/
RUN pip install --no-cache-dir /tmp/segeval_masks-*.whl
COPY evaluate.sh challenge.toml /challenge/
COPY ref /challenge/ref
ENTRYPOINT ["sh", "/challenge/evaluate.sh", "/challenge/challenge.toml", "/input", "/output"]
