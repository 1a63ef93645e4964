FROM python:3.13-slim

# Add what your agents need, such as pandas, to requirements.txt.
COPY requirements.txt server.py /opt/interpreter/
RUN pip install --no-cache-dir -r /opt/interpreter/requirements.txt && useradd --create-home user

USER user
WORKDIR /home/user
# Build the font cache now, and not in every sandbox.
RUN python3 -c "import matplotlib.pyplot"
